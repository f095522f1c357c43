rankwise_sources(PUBLIC sampler.h sampler_state.h COMMON sampler.cc sampler_state.cc)
