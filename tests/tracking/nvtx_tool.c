// A tool that NVTX loads as it would Nsight Systems. It appends the start and the end of each range to nvtx.log.
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

typedef struct {  // nvtxEventAttributes_t, with a registered string for its message
  char before[40];
  const char* message;
} Attributes;
typedef struct {
  size_t size;
  int (*functions)(int module, void**** table, unsigned* count);
} Callbacks;
enum { kCallbacksTable = 1, kDomainModule = 5, kRangeStart = 2, kRangeEnd = 3, kRegisterString = 10, kCreateDomain = 12 };

static void Log(const char* event, const char* name) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  FILE* log = fopen("nvtx.log", "a");
  fprintf(log, "%s,%s,%ld.%09ld\n", event, name, now.tv_sec, now.tv_nsec);
  fclose(log);
}

static void* CreateDomain(const char* name) { return strdup(name); }
static void* RegisterString(void* domain, const char* text) { return strdup(text); }

static uint64_t Start(const char* domain, const Attributes* attributes) {
  if (!domain || strcmp(domain, "recsys")) return 0;
  Log("start", attributes->message);
  return (uint64_t)attributes->message;
}

static void End(void* domain, uint64_t range) {
  if (range) Log("end", (const char*)range);
}

int InitializeInjectionNvtx2(const void* (*table_of)(uint32_t)) {
  void*** table;
  unsigned count;
  ((const Callbacks*)table_of(kCallbacksTable))->functions(kDomainModule, &table, &count);
  *table[kCreateDomain] = CreateDomain;
  *table[kRegisterString] = RegisterString;
  *table[kRangeStart] = Start;
  *table[kRangeEnd] = End;
  return 1;
}
