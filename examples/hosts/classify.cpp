// Classifies the first picture of the demo's test set: classify_cpp examples/demo

#include <algorithm>
#include <backplane/nn.hpp>
#include <fstream>
#include <iostream>

int main(int count, char** words) try {
  const std::string folder = count > 1 ? words[1] : ".";

  // A record is a label and then 28 x 28 pixels.
  std::ifstream file(folder + "/test.bin", std::ios::binary);
  std::vector<float> image(28 * 28);
  file.ignore();
  for (float& pixel : image) pixel = static_cast<float>(file.get()) / 255;
  if (!file) throw std::runtime_error("cannot read " + folder + "/test.bin");

  const backplane::Device device = backplane::Runtime().open();
  const backplane::Session session(device, folder + "/classifier.onnx");
  const backplane::Results results = session.run({{{1, 1, 28, 28}, image}});
  const auto scores = results[0].values<float>();
  std::cout << "class " << std::max_element(scores.begin(), scores.end()) - scores.begin() << " on "
            << device.id() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
