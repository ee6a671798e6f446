// What the loader asks of a library before it uses any kernel.
#pragma GCC visibility push(default)

// Identifies the sources that this library was built from.
extern "C" const char* ragged_fingerprint() { return RAGGED_FINGERPRINT; }

// Asked of the baseline build, to learn whether the AVX2 build may be loaded.
extern "C" int ragged_cpu_has_avx2() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return 0;
#endif
}

#pragma GCC visibility pop
