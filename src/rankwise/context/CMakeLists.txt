rankwise_sources(
  PUBLIC context.h error.h option_table.h option_value.h
  COMMON context.cc launcher.cc log.cc option_checks.cc option_text.cc output_options.cc
  COMMON context.cc launcher.cc launcher_notes.cc log.cc option_checks.cc option_text.cc
  CUDA visible_gpus_cuda.cc
  NO_CUDA visible_gpus_no_cuda.cc)
