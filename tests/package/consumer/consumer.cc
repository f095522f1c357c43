#include "report.h"

int main() { Report(rankwise::Job()); }
