// Built once for each FAULT_* macro. It includes nothing, so that it compiles at once.

#define EXPORT __attribute__((visibility("default")))

extern "C" {
int atexit(void (*handler)());
int __cxa_atexit(void (*handler)(void*), void* argument, void* token);
int omp_get_max_threads();
}

namespace {

volatile int count = 0;

struct Destructible {
  ~Destructible() { count = value; }
  int value = 1;
};

#if defined(FAULT_a_global_destructor)
Destructible global;
#elif defined(FAULT_a_destructor_function)
__attribute__((destructor)) void finish() { count = 1; }
#endif

}  // namespace

#if defined(FAULT_a_foreign_export)
extern "C" EXPORT int leaked() { return 1; }
#elif defined(FAULT_a_unique_symbol)
EXPORT inline int shared_count = 0;
#endif

extern "C" EXPORT int bp_work() {
#if defined(FAULT_a_unique_symbol)
  return ++shared_count;
#elif defined(FAULT_openmp)
  return omp_get_max_threads();
#elif defined(FAULT_a_local_static_destructor)
  static Destructible local;
  return ++local.value;
#elif defined(FAULT_a_thread_local_destructor)
  thread_local Destructible local;
  return ++local.value;
#elif defined(FAULT_an_atexit_handler)
  return atexit([] { count = 1; });
#elif defined(FAULT_an_exit_hook_with_its_own_token)
  static char token;
  return __cxa_atexit([](void*) { count = 1; }, nullptr, &token);
#else
  return count;
#endif
}
