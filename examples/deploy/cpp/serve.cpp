// Answers requests from several threads that share one module. Usage: serve MODEL.scribe
#include <ATen/Parallel.h>
#include <ATen/ops/arange.h>
#include <c10/core/InferenceMode.h>
#include <torchscribe/module.h>

#include <atomic>
#include <future>
#include <iostream>
#include <thread>

constexpr int kWorkers = 4, kRequests = 32;

struct Request {
  at::Tensor rows;
  std::promise<at::Tensor> answer;
};

void work(const std::stop_token& shutdown, const torchscribe::Module& module, std::vector<Request>& requests,
          std::atomic<size_t>& next) {
  const c10::InferenceMode inference;  // modes belong to a thread
  for (size_t index = next++; index < requests.size(); index = next++) {
    Request& request = requests[index];
    try {
      request.answer.set_value(module.forward({request.rows}, {}, shutdown).toTensor());
    } catch (const torchscribe::Error&) {  // a bad request fails alone
      request.answer.set_exception(std::current_exception());
    }
  }
}

int main(int count, char** words) try {
  if (count != 2) throw std::runtime_error("usage: serve MODEL.scribe");
  at::set_num_threads(1);  // the workers keep the cores busy
  const torchscribe::Module module = torchscribe::load(words[1]);
  module.eval();

  std::vector<Request> requests(kRequests);
  std::vector<std::future<at::Tensor>> answers;
  for (int id = 0; id < kRequests; ++id) {
    const int rows = 1 + id % 5;
    requests[id].rows = at::arange(id, id + 4 * rows, at::kFloat).sin().view({rows, 4});
    answers.push_back(requests[id].answer.get_future());
  }

  std::atomic<size_t> next = 0;
  std::vector<std::jthread> workers;  // destroying one cancels the call that it is in
  for (int worker = 0; worker < kWorkers; ++worker) {
    workers.emplace_back([&](const std::stop_token& shutdown) { work(shutdown, module, requests, next); });
  }
  for (int id = 0; id < kRequests; ++id) {
    const at::Tensor answer = answers[id].get();
    std::cout << "request " << id << ":";
    for (int64_t row = 0; row < answer.size(0); ++row) std::cout << " " << answer[row].item<float>();
    std::cout << "\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
