#include "options.h"

#include <CLI/CLI.hpp>
#include <cstdlib>

namespace fashion_mnist {

Options ParseOptions(int argc, char** argv) {
  Options options;
  const CLI::Range count(1, 1'000'000);
  CLI::App app("Trains a small network on Fashion-MNIST, with each batch shared among the ranks.");
  app.option_defaults()->always_capture_default();
  app.add_option("--batch-size", options.batch_size, "Samples in a step, over all ranks")
      ->check(count);
  app.add_option("--checkpoint", options.checkpoint,
                 "A file to save to and, if it exists, resume from");
  app.add_option("--checkpoint-every", options.checkpoint_every, "Steps between checkpoints")
      ->check(count);
  app.add_option("--data", options.data, "The folder of the four IDX files, gzipped or plain");
  app.add_option("--epochs", options.epochs, "Passes over the images and their mirror images")
      ->check(count);
  app.add_flag("--graph", options.graph, "On the GPU, replays each step as a CUDA graph");
  app.add_option("--learning-rate", options.learning_rate, "At the first step; it falls to 0")
      ->check(CLI::Range(0.0, 10.0));
  app.add_option("--log-every", options.log_every, "Steps between lines of progress")->check(count);
  app.add_option("--seed", options.seed, "Decides the first weights and the order of samples");
  app.add_flag("--show-batches", options.show_batches, "Lists the samples of each logged step");
  app.add_option("--steps", options.steps, "Stops after this many steps")
      ->check(count)
      ->default_str("");
  app.add_option("--stop-after", options.stop_after,
                 "Saves at this step, and leaves the rest for later")
      ->check(count)
      ->default_str("")
      ->needs("--checkpoint");
  app.add_flag("--time", options.time, "Prints how long the steps took");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error));
  }
  return options;
}

}  // namespace fashion_mnist
