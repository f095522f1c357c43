#include "tests/support/user_stream.h"

UserStream::UserStream(bool /*on_gpu*/) {}
