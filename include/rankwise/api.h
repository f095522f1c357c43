#pragma once

// Marks what the library exports. Everything else is hidden.
#define RANKWISE_API [[gnu::visibility("default")]]

// Marks a private class that is nested in an exported one.
#define RANKWISE_HIDDEN [[gnu::visibility("hidden")]]
