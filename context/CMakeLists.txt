rankwise_sources(
  COMMON context.cc launcher.cc launcher_notes.cc log.cc option_checks.cc option_text.cc
         output_options.cc write.cc
  CUDA visible_gpus_cuda.cc
  NO_CUDA visible_gpus_no_cuda.cc)

if(RANKWISE_HAS_CUDA)
  set(why_no_gpu "CUDA or NCCL is not installed, and 'rankwise[cuda]' has both")
else()
  set(why_no_gpu "this Rankwise was built without CUDA")
endif()
if(TARGET rankwise_no_cuda)
  target_compile_definitions(rankwise_no_cuda PRIVATE RANKWISE_WHY_NO_GPU="${why_no_gpu}")
endif()
