rankwise_sources(
  COMMON context.cc launcher.cc launcher_notes.cc log.cc option_checks.cc option_text.cc
         output_options.cc write.cc
  CUDA visible_gpus_cuda.cc
  NO_CUDA visible_gpus_no_cuda.cc)
