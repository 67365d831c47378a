/* Runs a saved program from C, or from any language that can call C. The ABI is stable: later versions only add to it.
 *
 * A function that returns a status writes to its output arguments only if that is TORCHSCRIBE_OK. The caller owns every
 * handle that it is given, and frees it. No function takes over a handle. Strings are UTF-8. Any number of threads may
 * use a handle at once, until it is freed. */
#ifndef TORCHSCRIBE_C_API_H_
#define TORCHSCRIBE_C_API_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Defined by DLPack 1.0 or later. <torchscribe/dlpack.h> is a copy of its header. */
struct DLManagedTensorVersioned;

typedef struct torchscribe_module torchscribe_module;
typedef struct torchscribe_value torchscribe_value; /* immutable, but for the elements of its tensors */
typedef struct torchscribe_stop torchscribe_stop;
typedef struct torchscribe_stream torchscribe_stream; /* for one thread at a time */

/* Rises when something is added. */
#define TORCHSCRIBE_ABI_VERSION 3
uint32_t torchscribe_abi_version(void); /* of the library that was loaded */

/* Errors */

typedef int32_t torchscribe_status;
enum {
  TORCHSCRIBE_OK = 0,
  TORCHSCRIBE_INVALID_ARGUMENT = 1, /* a null pointer, a value of another kind, an index out of range, ... */
  TORCHSCRIBE_ARCHIVE_ERROR = 2,    /* a file cannot be loaded */
  TORCHSCRIBE_PROGRAM_ERROR = 3,    /* Python would have raised */
  TORCHSCRIBE_CANCELLED = 4,
  TORCHSCRIBE_OUT_OF_MEMORY = 5
};

/* The message of this thread's last failure, with the Python traceback if there is one, and the exception's class, such
 * as "builtins.ValueError", or else "". Both stay valid until the thread's next failure. */
const char* torchscribe_last_error(void);
const char* torchscribe_last_error_class(void);

/* Values */

enum {
  TORCHSCRIBE_NONE = 0,
  TORCHSCRIBE_BOOL = 1,
  TORCHSCRIBE_INT = 2,
  TORCHSCRIBE_FLOAT = 3,
  TORCHSCRIBE_STRING = 4,
  TORCHSCRIBE_TENSOR = 5,
  TORCHSCRIBE_TUPLE = 6,
  TORCHSCRIBE_LIST = 7,
  TORCHSCRIBE_DICT = 8,
  TORCHSCRIBE_OTHER = 9 /* can only be passed back */
};

torchscribe_status torchscribe_new_none(torchscribe_value** value);
torchscribe_status torchscribe_new_bool(int32_t truth, torchscribe_value** value);
torchscribe_status torchscribe_new_int(int64_t number, torchscribe_value** value);
torchscribe_status torchscribe_new_float(double number, torchscribe_value** value);
torchscribe_status torchscribe_new_string(const char* text, size_t size, torchscribe_value** value);
/* Shares the tensor's memory, unless it is marked read-only. Its deleter, if any, runs once nothing uses that memory:
 * at once on failure, and otherwise on whichever thread lets go last. A program may keep a tensor in its state. */
torchscribe_status torchscribe_new_tensor(struct DLManagedTensorVersioned* tensor, torchscribe_value** value);
torchscribe_status torchscribe_new_tuple(torchscribe_value* const* items, size_t count, torchscribe_value** value);
torchscribe_status torchscribe_new_list(torchscribe_value* const* items, size_t count, torchscribe_value** value);
torchscribe_status torchscribe_new_dict(torchscribe_value* const* keys, torchscribe_value* const* items, size_t count,
                                        torchscribe_value** value);
void torchscribe_free_value(torchscribe_value* value); /* like the others, it accepts NULL */

torchscribe_status torchscribe_kind(const torchscribe_value* value, int32_t* kind);
torchscribe_status torchscribe_to_bool(const torchscribe_value* value, int32_t* truth);
torchscribe_status torchscribe_to_int(const torchscribe_value* value, int64_t* number);
torchscribe_status torchscribe_to_float(const torchscribe_value* value, double* number); /* of an int too */
/* The text ends in a null character, and lives as long as `value`. `size` may be NULL. */
torchscribe_status torchscribe_to_string(const torchscribe_value* value, const char** text, size_t* size);

enum { TORCHSCRIBE_ROW_MAJOR_ON_CPU = 1 }; /* copies a tensor that has other strides or is on another device */
/* Shares the tensor's memory, which stays valid until the caller runs the result's deleter. */
torchscribe_status torchscribe_to_tensor(const torchscribe_value* value, uint32_t flags,
                                         struct DLManagedTensorVersioned** tensor);

/* Of a tuple or a list. */
torchscribe_status torchscribe_length(const torchscribe_value* sequence, size_t* length);
torchscribe_status torchscribe_item(const torchscribe_value* sequence, size_t index, torchscribe_value** item);
/* Of a dict: the item under a string key, and a list of all (key, item) tuples. */
torchscribe_status torchscribe_lookup(const torchscribe_value* dict, const char* key, torchscribe_value** item);
torchscribe_status torchscribe_entries(const torchscribe_value* dict, torchscribe_value** entries);

/* Modules */

/* `device` is a name such as "cpu" or "cuda:0". With NULL, tensors go to where they were saved from. */
torchscribe_status torchscribe_load(const char* path, const char* device, torchscribe_module** module);
/* Leaves the weights in the file, whose memory all who map it share. It must not change while the module lives. */
torchscribe_status torchscribe_load_mapped(const char* path, const char* device, torchscribe_module** module);
torchscribe_status torchscribe_load_bytes(const void* bytes, size_t size, const char* device,
                                          torchscribe_module** module); /* copies them */
void torchscribe_free_module(torchscribe_module* module);

/* A dict from the name of each method to a list of the names of its parameters. */
torchscribe_status torchscribe_methods(const torchscribe_module* module, torchscribe_value** methods);

enum { TORCHSCRIBE_ENABLE_GRAD = 1 }; /* otherwise a call runs under no_grad */
/* `names` is NULL, or holds for each argument its keyword or NULL. `stop` may be NULL. */
torchscribe_status torchscribe_call(const torchscribe_module* module, const char* method,
                                    torchscribe_value* const* arguments, const char* const* names, size_t count,
                                    uint32_t flags, const torchscribe_stop* stop, torchscribe_value** result);

/* The same for a method that gives a generator. The flags and `stop` hold for all its items. */
torchscribe_status torchscribe_open_stream(const torchscribe_module* module, const char* method,
                                           torchscribe_value* const* arguments, const char* const* names, size_t count,
                                           uint32_t flags, const torchscribe_stop* stop, torchscribe_stream** stream);
/* Computes the next item. It is NULL at the end, and after a failure. */
torchscribe_status torchscribe_next(torchscribe_stream* stream, torchscribe_value** item);
/* Runs the generator's cleanup, if it has not ended. The module may have been freed already. */
void torchscribe_free_stream(torchscribe_stream* stream);

/* A parameter, a buffer or an attribute that is state, by a name such as "layers.0.weight". */
torchscribe_status torchscribe_get(const torchscribe_module* module, const char* name, torchscribe_value** value);
torchscribe_status torchscribe_set(const torchscribe_module* module, const char* name, const torchscribe_value* value);
torchscribe_status torchscribe_train(const torchscribe_module* module, int32_t on);
/* The bytes live as long as the module. */
torchscribe_status torchscribe_extra_file(const torchscribe_module* module, const char* name, const void** bytes,
                                          size_t* size);

/* How many threads one operator may use. Set it before other threads make calls. */
torchscribe_status torchscribe_set_num_threads(int32_t count);

/* Receives warnings, and what is logged at `least_level` or above, on the thread of the call. A level is as in Python's
 * logging, where WARNING is 30. `source` is a warning's class or a logger's name. With NULL, they go to stderr. */
typedef void (*torchscribe_message_handler)(void* context, int32_t level, const char* source, const char* text);
torchscribe_status torchscribe_set_message_handler(torchscribe_message_handler handler, void* context,
                                                   int32_t least_level);

/* Cancelling: after the request, every call that was or is given the handle ends with TORCHSCRIBE_CANCELLED. */

torchscribe_status torchscribe_new_stop(torchscribe_stop** stop);
torchscribe_status torchscribe_request_stop(torchscribe_stop* stop);
void torchscribe_free_stop(torchscribe_stop* stop);

#ifdef __cplusplus
}
#endif

#endif /* TORCHSCRIBE_C_API_H_ */
