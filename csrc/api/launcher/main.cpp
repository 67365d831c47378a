// What an installation puts beside `python` as torchscribe-run. It finds the package and PyTorch, which need not share
// a folder, and becomes the package's own torchscribe-run.
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <string>

namespace {

namespace fs = std::filesystem;

// What `python -c code package` prints, from the environment's Python or else from that version on the PATH.
std::string ask_python(const fs::path& bin, const char* code, const char* package) {
  int ends[2];
  if (pipe(ends) != 0) return "";
  const pid_t child = fork();
  if (child == 0) {
    dup2(ends[1], STDOUT_FILENO);
    for (const fs::path& python : {bin / TORCHSCRIBE_PYTHON, bin / "python", fs::path(TORCHSCRIBE_PYTHON)}) {
      execlp(python.c_str(), python.c_str(), "-c", code, package, nullptr);
    }
    _exit(1);
  }
  close(ends[1]);
  std::string answer;
  char piece[4096];
  for (ssize_t count; (count = read(ends[0], piece, sizeof piece)) > 0;) answer.append(piece, count);
  close(ends[0]);
  if (child > 0) waitpid(child, nullptr, 0);
  return answer;
}

// The path of a file of an installed package. Python is asked only if it is not in the environment's own folder.
fs::path locate(const fs::path& bin, const char* package, const char* file) {
  constexpr const char* kPrintFolder =
      "import sys; sys.path[:] = filter(None, sys.path)\n"
      "import importlib.util, os\n"
      "spec = importlib.util.find_spec(sys.argv[1])\n"
      "os.write(1, os.fsencode(os.path.dirname(spec.origin)) if spec and spec.origin else b'')";
  const fs::path usual = bin.parent_path() / "lib" / TORCHSCRIBE_PYTHON / "site-packages" / package / file;
  if (fs::exists(usual)) return usual;
  const fs::path folder = ask_python(bin, kPrintFolder, package);
  if (!folder.empty() && fs::exists(folder / file)) return folder / file;
  throw std::runtime_error("the package " + std::string(package) + " is not installed for " + bin.string());
}

}  // namespace

int main(int, char** words) try {
  const fs::path bin = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path runner = locate(bin, "torchscribe", "bin/torchscribe-run");
  std::string libraries = locate(bin, "torch", "lib/libtorch_cpu.so").parent_path();
  if (const char* others = std::getenv("LD_LIBRARY_PATH"); others && *others) libraries += std::string(":") + others;
  setenv("LD_LIBRARY_PATH", libraries.c_str(), /*overwrite=*/1);
  execv(runner.c_str(), words);
  throw std::runtime_error("cannot start " + runner.string() + ": " + std::strerror(errno));
} catch (const std::exception& error) {
  std::cerr << "torchscribe-run: " << error.what() << "\n";
  return 1;
}
