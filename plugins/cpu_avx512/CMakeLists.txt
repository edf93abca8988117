backplane_add_cpu_plugin(cpu_avx512 PRIORITY 40
  OPTIONS -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mtune=skylake-avx512
          -mprefer-vector-width=512)
