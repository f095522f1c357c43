#pragma once

#include <gmock/gmock.h>

#include <functional>

// Expects the statement after `text` to throw a `Type` whose message contains `text`.
#define EXPECT_ERROR(Type, text, ...)                      \
  EXPECT_THAT(std::function<void()>([&] { __VA_ARGS__; }), \
              testing::ThrowsMessage<Type>(testing::HasSubstr(text)))
