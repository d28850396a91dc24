// Bad arguments raise std::invalid_argument, which the ops report as TensorFlow's InvalidArgumentError.
#pragma once

#include <initializer_list>
#include <sstream>
#include <stdexcept>
#include <string>

namespace recsys {

template <class... Parts>
[[noreturn]] __attribute__((noinline, cold)) void Refuse(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

template <class... Parts>
inline void Require(bool condition, const Parts&... parts) {
  if (!condition) Refuse(parts...);
}

// `names` are in the order of the enumerators.
template <class Enum>
Enum Parse(const char* what, const std::string& name, std::initializer_list<const char*> names) {
  int index = 0;
  for (const char* known : names) {
    if (name == known) return static_cast<Enum>(index);
    ++index;
  }
  Refuse("unknown ", what, " '", name, "'");
}

}  // namespace recsys
