/* Runs a model on one row of numbers. Usage: predict MODEL.scribe NUMBER... */
#include <stdio.h>
#include <stdlib.h>
#include <torchscribe/c_api.h>
#include <torchscribe/dlpack.h>

static void check(torchscribe_status status) {
  if (status == TORCHSCRIBE_OK) return;
  fprintf(stderr, "%s\n", torchscribe_last_error());
  exit(1);
}

/* A tensor and its memory in one block, which the deleter frees when torchscribe has finished with it. */
typedef struct {
  DLManagedTensorVersioned managed;
  int64_t shape[2];
  float data[];
} Row;

static void free_row(DLManagedTensorVersioned* managed) { free(managed->manager_ctx); }

static DLManagedTensorVersioned* parse_row(int length, char** words) {
  Row* row = calloc(1, sizeof(Row) + length * sizeof(float));
  if (!row) exit(1);
  row->shape[0] = 1;
  row->shape[1] = length;
  for (int i = 0; i < length; ++i) row->data[i] = strtof(words[i], NULL);
  row->managed = (DLManagedTensorVersioned){
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = row,
      .deleter = free_row,
      .dl_tensor =
          {.data = row->data, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLFloat, 32, 1}, .shape = row->shape},
  };
  return &row->managed;
}

int main(int count, char** words) {
  if (count < 3) {
    fprintf(stderr, "usage: predict MODEL.scribe NUMBER...\n");
    return 1;
  }
  torchscribe_module* module;
  check(torchscribe_load(words[1], "cpu", &module));

  torchscribe_value *input, *output;
  check(torchscribe_new_tensor(parse_row(count - 2, words + 2), &input));
  check(torchscribe_call(module, "forward", &input, NULL, 1, 0, NULL, &output));

  DLManagedTensorVersioned* result;
  check(torchscribe_to_tensor(output, TORCHSCRIBE_ROW_MAJOR_ON_CPU, &result));
  const DLTensor* tensor = &result->dl_tensor;
  if (tensor->dtype.code != kDLFloat || tensor->dtype.bits != 32) {
    fprintf(stderr, "the result is not of float32\n");
    return 1;
  }
  int64_t size = 1;
  for (int dimension = 0; dimension < tensor->ndim; ++dimension) size *= tensor->shape[dimension];
  const float* numbers = (const float*)((const char*)tensor->data + tensor->byte_offset);
  for (int64_t i = 0; i < size; ++i) printf("%.9g\n", numbers[i]);

  result->deleter(result);
  torchscribe_free_value(output);
  torchscribe_free_value(input);
  torchscribe_free_module(module);
  return 0;
}
