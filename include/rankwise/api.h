#pragma once

// Marks what the library exports. Everything else is hidden.
#define RANKWISE_API [[gnu::visibility("default")]]

// Marks a private member of an exported class.
#define RANKWISE_HIDDEN [[gnu::visibility("hidden")]]
