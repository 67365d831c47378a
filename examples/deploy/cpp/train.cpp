// Fits a saved model to the squared length of its input, and saves it. Usage: train MODEL.scribe TRAINED.scribe
#include <ATen/Context.h>
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/randn.h>
#include <c10/core/GradMode.h>
#include <torchscribe/module.h>

#include <iostream>

constexpr int kSteps = 200, kBatch = 64;
constexpr double kLearningRate = 0.02;

int main(int count, char** words) try {
  if (count != 3) throw std::runtime_error("usage: train MODEL.scribe TRAINED.scribe");
  const torchscribe::Module module = torchscribe::load(words[1]);
  const std::vector<at::Tensor> parameters = module.parameters();

  at::manual_seed(0);
  module.train();
  for (int step = 1; step <= kSteps; ++step) {
    const at::Tensor x = at::randn({kBatch, 4});
    const at::Tensor loss = at::mse_loss(module.forward({x}).toTensor(), x.square().sum(1));
    loss.backward();

    const c10::NoGradGuard no_grad;
    for (const at::Tensor& parameter : parameters) {
      parameter.sub_(parameter.grad(), kLearningRate);
      parameter.mutable_grad().reset();
    }
    if (step == 1 || step % 50 == 0) std::cout << "step " << step << ": loss " << loss.item<float>() << "\n";
  }
  module.eval();
  module.save(words[2]);
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
