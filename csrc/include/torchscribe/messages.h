// What a program says through `warnings` and `logging`, and the warnings of PyTorch's operators.
#pragma once

#include <functional>
#include <string>

namespace torchscribe {

struct Message {
  bool is_warning = false;  // else it was logged
  int level = 30;           // as in Python's logging, where that is WARNING
  std::string source;       // a warning's class, such as "UserWarning", or the logger's name
  std::string text;
  std::string file;
  int line = 0;
};

using MessageHandler = std::function<void(const Message&)>;

// For the whole process. It is called on the thread of the call, for warnings and for what is logged at `least_level`
// or above. With none, those go to stderr.
__attribute__((visibility("default"))) void set_message_handler(MessageHandler handler, int least_level = 30);

}  // namespace torchscribe
