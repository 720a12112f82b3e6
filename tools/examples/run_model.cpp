// Runs a model that frit.export wrote, with no Python, and saves its results as output0, output1, ...
#include <frit/frit.h>

#include <iostream>

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  if (words.size() < 3) {
    std::cerr << "usage: run_model FOLDER OUT.safetensors [INPUT.npy...]\n";
    return 2;
  }
  const frit::Graph graph = frit::Graph::load(words[1]);

  std::vector<frit::Tensor> inputs;
  for (size_t word = 3; word < words.size(); ++word) inputs.push_back(frit::loadNpy(words[word]));

  std::map<std::string, frit::Tensor> outputs;
  for (const frit::Tensor& output : frit::getOrCompile(graph, inputs)->run(inputs))
    outputs.emplace("output" + std::to_string(outputs.size()), output);
  frit::saveSafetensors(words[2], outputs);
} catch (const std::exception& error) {
  std::cerr << "run_model: " << error.what() << '\n';
  return 1;
}
