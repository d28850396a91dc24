// Preloaded into the workers of a run that stays on one host: whatever would listen on every interface listens on
// loopback instead. TensorFlow's server has no setting for this, and no authentication.
#include <dlfcn.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cstring>

extern "C" int bind(int socket, const sockaddr* address, socklen_t length) noexcept {
  static const auto next = reinterpret_cast<int (*)(int, const sockaddr*, socklen_t)>(dlsym(RTLD_NEXT, "bind"));
  if (length >= sizeof(sockaddr_in) && address->sa_family == AF_INET) {
    sockaddr_in v4;
    std::memcpy(&v4, address, sizeof v4);
    if (v4.sin_addr.s_addr == htonl(INADDR_ANY)) v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return next(socket, reinterpret_cast<const sockaddr*>(&v4), sizeof v4);
  }
  if (length >= sizeof(sockaddr_in6) && address->sa_family == AF_INET6) {
    sockaddr_in6 v6;
    std::memcpy(&v6, address, sizeof v6);
    if (IN6_IS_ADDR_UNSPECIFIED(&v6.sin6_addr)) {
      int only_v6 = 0;
      socklen_t size = sizeof only_v6;
      getsockopt(socket, IPPROTO_IPV6, IPV6_V6ONLY, &only_v6, &size);
      constexpr in6_addr kMappedV4 = {{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF, 127, 0, 0, 1}}};
      v6.sin6_addr = only_v6 ? in6addr_loopback : kMappedV4;
    }
    return next(socket, reinterpret_cast<const sockaddr*>(&v6), sizeof v6);
  }
  return next(socket, address, length);
}
