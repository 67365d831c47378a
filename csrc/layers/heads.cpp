#include "layers/heads.h"

#include <ATen/Parallel.h>

#include <atomic>
#include <cmath>
#include <numeric>

#include "layers/plain.h"
#include "system/integers.h"

namespace torchscribe::layers {
namespace {

constexpr int64_t kMinWorkForThread = 100'000;  // multiply-adds
constexpr int64_t kQueriesPerRead = 6;          // reading a key costs as much as using it this often
constexpr int64_t kMinQueriesForTask = 48;      // each task packs the keys and values anew
constexpr int64_t kValuesInPart = 16 << 10;     // of the keys that few queries take at once, which stay in the cache

// One step of decoding has a single query for each head. Those of a group then count as the queries of one head.
void merge_groups(AllHeads& all) {
  for (Heads* heads : {&all.query, &all.mask, &all.result}) {
    heads->strides = {heads->strides[0], heads->strides[1] * all.group, heads->strides[1]};
  }
  all.common.queries = all.group;
  all.heads /= std::exchange(all.group, 1);
}

class Work {
 public:
  Work(const AllHeads& all, int64_t threads) : all_(all), common_(all.common) {
    // Heads that do not divide among the threads are cut by query.
    cuts_ = std::clamp<int64_t>(common_.queries / kMinQueriesForTask, 1, threads / std::gcd(threads, count()));
    if (common_.queries > dense::kFewQueries || common_.causal) return;
    parts_ = std::min(common_.keys, divide_up(common_.keys * common_.size, kValuesInPart));
    if (parts_ == 1) return;
    parts_ += parts_ % 2 && parts_ < common_.keys;  // the same for any number of threads, and fair to two
    partial_ = new_floats({tasks(), common_.queries, common_.size});
    weighings_.resize(tasks() * common_.queries);
  }

  int64_t tasks() const { return count() * cuts_ * parts_; }

  bool run(int64_t first, int64_t last) {
    const int64_t most_keys = divide_up(common_.keys, parts_), size = common_.size;
    const int64_t needed = TORCHSCRIBE_HOST_ISA(attention_scratch)(common_.queries, most_keys, size);
    const at::Tensor memory = new_floats({needed + all_.key.is_bfloat16 * (common_.queries + 2 * most_keys) * size});
    float* const scratch = static_cast<float*>(memory.mutable_data_ptr());
    bool is_finite = true;
    for (int64_t task = first; task < last; ++task) {
      const int64_t part = task % parts_, cut = task / parts_ % cuts_, index = task / parts_ / cuts_;
      const int64_t batch = index / all_.heads, head = index % all_.heads;
      const int64_t row = common_.queries * cut / cuts_, key = common_.keys * part / parts_;
      dense::Attention one = common_;
      one.queries = common_.queries * (cut + 1) / cuts_ - row;
      one.keys = common_.keys * (part + 1) / parts_ - key;
      one.first_query = row;
      float* spare = scratch + needed;
      one.query = read(all_.query, batch, head, row, one.queries, spare);
      one.key = read(all_.key, batch, head / all_.group, key, one.keys, spare);
      one.value = read(all_.value, batch, head / all_.group, key, one.keys, spare);
      if (all_.mask.data) one.mask = {floats_at(all_.mask, batch, head, row) + key, all_.mask.strides[2]};
      one.result = floats_at(all_.result, batch, head, row), one.result_stride = all_.result.strides[2];
      if (parts_ > 1) {
        one.result = partial(task, 0), one.result_stride = size;
        one.weighings = &weighings_[task * common_.queries];
      }
      is_finite &= TORCHSCRIBE_HOST_ISA(attend)(one, scratch);
    }
    return is_finite;
  }

  // Averages the results over the parts of the keys, each with the sum of its weights.
  void join() {
    for (int64_t row = 0; parts_ > 1 && row < count() * common_.queries; ++row) {
      const int64_t index = row / common_.queries, query = row % common_.queries;
      const auto weighing = [&](int64_t part) -> dense::Weighing& {
        return weighings_[(index * parts_ + part) * common_.queries + query];
      };
      float shift = -INFINITY, total = 0;
      for (int64_t part = 0; part < parts_; ++part) {
        if (weighing(part).sum > 0) shift = std::max(shift, weighing(part).shift);
      }
      for (int64_t part = 0; part < parts_; ++part) {
        if (weighing(part).sum > 0) total += weighing(part).sum *= std::exp(weighing(part).shift - shift);
      }
      float* result = floats_at(all_.result, index / all_.heads, index % all_.heads, query);
      std::fill_n(result, common_.size, 0.0f);
      for (int64_t part = 0; part < parts_ && total > 0; ++part) {
        const float share = weighing(part).sum / total, *values = partial(index * parts_ + part, query);
#pragma omp simd
        for (int64_t k = 0; k < common_.size; ++k) result[k] += share * values[k];
      }
    }
  }

 private:
  int64_t count() const { return all_.batches * all_.heads; }

  float* partial(int64_t task, int64_t query) const {
    return static_cast<float*>(partial_.mutable_data_ptr()) + (task * common_.queries + query) * common_.size;
  }

  static int64_t offset_of(const Heads& heads, int64_t batch, int64_t head, int64_t row) {
    return batch * heads.strides[0] + head * heads.strides[1] + row * heads.strides[2];
  }

  static float* floats_at(const Heads& heads, int64_t batch, int64_t head, int64_t row) {
    return static_cast<float*>(const_cast<void*>(heads.data)) + offset_of(heads, batch, head, row);
  }

  // Rows of bfloat16 are widened into `spare`, which moves past them.
  dense::Attention::Rows read(const Heads& heads, int64_t batch, int64_t head, int64_t row, int64_t rows,
                              float*& spare) const {
    if (!heads.is_bfloat16) return {floats_at(heads, batch, head, row), heads.strides[2]};
    const uint16_t* from = static_cast<const uint16_t*>(heads.data) + offset_of(heads, batch, head, row);
    TORCHSCRIBE_HOST_ISA(widen_rows)(from, rows, common_.size, heads.strides[2], spare);
    return {std::exchange(spare, spare + rows * common_.size), common_.size};
  }

  const AllHeads& all_;
  const dense::Attention& common_;
  int64_t cuts_ = 1;   // of the queries
  int64_t parts_ = 1;  // of the keys
  at::Tensor partial_;
  std::vector<dense::Weighing> weighings_;
};

}  // namespace

Heads::Heads(const at::Tensor& tensor)
    : data(tensor.const_data_ptr()), is_bfloat16(tensor.scalar_type() == c10::kBFloat16) {
  std::copy_n(tensor.strides().begin(), 3, strides.begin());
}

bool attend_all(AllHeads all) {
  if (all.common.queries == 1 && !all.common.causal) merge_groups(all);
  const int64_t products = 2 * all.batches * all.heads * (all.common.queries + kQueriesPerRead) * all.common.keys;
  const int64_t threads = std::clamp<int64_t>(products * all.common.size / kMinWorkForThread, 1, at::get_num_threads());
  Work work(all, threads);
  std::atomic<bool> is_finite = true;
  const auto run = [&](int64_t first, int64_t last) {
    if (!work.run(first, last)) is_finite = false;
  };
  threads == 1 ? run(0, work.tasks()) : at::parallel_for(0, work.tasks(), divide_up(work.tasks(), threads), run);
  if (is_finite) work.join();
  return is_finite;
}

}  // namespace torchscribe::layers
