// The methods of str. They work on code points, so positions and widths are Python's.
#include <algorithm>
#include <limits>

#include "values/internal.h"
#include "values/unicode.h"

namespace torchscribe::values {
namespace {

using Text = std::u32string;
using View = std::u32string_view;
using unicode::Case;

constexpr size_t kNowhere = View::npos;

enum Side { kLeft = 1, kRight = 2, kBoth = kLeft | kRight };

const std::string& utf8_of(const Value& value) { return unwrap_enum(value).as_str(); }
Text text_of(const Value& value) { return unicode::decode(utf8_of(value)); }
Value value_of(View text) { return unicode::encode(text); }

bool is_space(char32_t code) { return unicode::has(code, unicode::kSpace); }
bool is_cased(char32_t code) { return unicode::has(code, unicode::kCased); }

// A capital sigma has its own small form at the end of a word.
bool ends_word(View text, size_t at) {
  auto counts = [](char32_t code) { return !unicode::has(code, unicode::kCaseIgnorable); };
  auto before = std::find_if(text.rend() - at, text.rend(), counts);
  auto after = std::find_if(text.begin() + at + 1, text.end(), counts);
  return before != text.rend() && is_cased(*before) && (after == text.end() || !is_cased(*after));
}

// Puts each character in the case that `choose` gives it, if any.
Value recase(const Value& string, std::optional<Case> (*choose)(View text, size_t at)) {
  constexpr char32_t kCapitalSigma = 0x3A3;
  constexpr char32_t kFinalSigma = 0x3C2;
  Text text = text_of(string);
  Text result;
  for (size_t i = 0; i < text.size(); ++i) {
    std::optional<Case> wanted = choose(text, i);
    if (!wanted) {
      result += text[i];
    } else if (wanted == Case::Lower && text[i] == kCapitalSigma && ends_word(text, i)) {
      result += kFinalSigma;
    } else {
      unicode::append_in_case(result, text[i], *wanted);
    }
  }
  return value_of(result);
}

template <Case kCase>
Value in_case(Args args) {
  return recase(args[0], [](View, size_t) { return std::optional(kCase); });
}

Value capitalize(Args args) {
  return recase(args[0], [](View, size_t at) { return std::optional(at == 0 ? Case::Title : Case::Lower); });
}

Value title(Args args) {
  return recase(args[0], [](View text, size_t at) {
    return std::optional(at > 0 && is_cased(text[at - 1]) ? Case::Lower : Case::Title);
  });
}

Value swapcase(Args args) {
  return recase(args[0], [](View text, size_t at) -> std::optional<Case> {
    if (unicode::has(text[at], unicode::kUpper)) return Case::Lower;
    return unicode::has(text[at], unicode::kLower) ? std::optional(Case::Upper) : std::nullopt;
  });
}

bool all_have(View text, uint32_t properties) {
  return std::ranges::all_of(text, [=](char32_t code) { return unicode::has(code, properties); });
}

template <uint32_t kProperties>
Value is_all(Args args) {
  Text text = text_of(args[0]);
  return !text.empty() && all_have(text, kProperties);
}

template <uint32_t kProperty>
Value is_only_case(Args args) {
  Text text = text_of(args[0]);
  std::erase_if(text, [](char32_t code) { return !is_cased(code); });
  return !text.empty() && all_have(text, kProperty);
}

Value is_title(Args args) {
  Text text = text_of(args[0]);
  for (size_t i = 0; i < text.size(); ++i) {
    bool inside_word = i > 0 && is_cased(text[i - 1]);
    if (is_cased(text[i]) && unicode::has(text[i], unicode::kLower) != inside_word) return false;
  }
  return std::ranges::any_of(text, is_cased);
}

Value is_identifier(Args args) {
  Text text = text_of(args[0]);
  return !text.empty() && unicode::has(text[0], unicode::kNameStart) && all_have(text, unicode::kNamePart);
}

// The part of the string that the optional arguments 2 and 3 select.
struct Window {
  Text text;
  int64_t start;
};

// Nothing, not even the empty string, is found in a window that ends before it starts.
std::optional<Window> window_of(Args args) {
  Text text = text_of(args[0]);
  int64_t length = std::ssize(text);
  auto place = [&](int64_t bound) { return bound < 0 ? std::max<int64_t>(0, bound + length) : bound; };
  int64_t start = place(slice_bound(optional_argument(args, 2), 0));
  int64_t stop = std::min(length, place(slice_bound(optional_argument(args, 3), length)));
  if (start > stop) return std::nullopt;
  return Window{text.substr(start, stop - start), start};
}

size_t search_from(View text, View part, Side from) { return from == kLeft ? text.find(part) : text.rfind(part); }

template <Side kFrom, bool kMustExist>
Value find(Args args) {
  Text part = text_of(args[1]);
  std::optional<Window> window = window_of(args);
  size_t at = window ? search_from(window->text, part, kFrom) : kNowhere;
  if (at != kNowhere) return window->start + static_cast<int64_t>(at);
  if (kMustExist) fail(ValueError, "substring not found");
  return -1;
}

// Where `part` occurs without overlap, from the left; a negative limit is none.
std::vector<size_t> occurrences(View text, View part, int64_t limit) {
  std::vector<size_t> places;
  size_t stride = std::max<size_t>(part.size(), 1);
  for (size_t at = text.find(part); at != kNowhere && std::ssize(places) != limit; at = text.find(part, at + stride)) {
    places.push_back(at);
  }
  return places;
}

Value count(Args args) {
  Text part = text_of(args[1]);
  std::optional<Window> window = window_of(args);
  return window ? std::ssize(occurrences(window->text, part, -1)) : 0;
}

template <Side kSide>
Value has_affix(Args args) {
  std::optional<Window> window = window_of(args);
  std::span<const Value> affixes = args[1].is(Kind::Tuple) ? args[1].as_tuple().items : std::span(&args[1], 1);
  return std::ranges::any_of(affixes, [&](const Value& value) {
    Text affix = text_of(value);
    return window && (kSide == kLeft ? window->text.starts_with(affix) : window->text.ends_with(affix));
  });
}

template <Side kSide>
Value remove_affix(Args args) {
  std::string_view text = utf8_of(args[0]);
  const std::string& affix = utf8_of(args[1]);
  if (kSide == kLeft && text.starts_with(affix)) text.remove_prefix(affix.size());
  if (kSide == kRight && text.ends_with(affix)) text.remove_suffix(affix.size());
  return text;
}

int64_t limit_argument(Args args, size_t index) { return index < args.size() ? to_index(args[index]) : -1; }

Value replace(Args args) {
  Text text = text_of(args[0]);
  Text old_part = text_of(args[1]);
  Text new_part = text_of(args[2]);
  Text result;
  size_t done = 0;
  for (size_t at : occurrences(text, old_part, limit_argument(args, 3))) {
    result.append(text, done, at - done).append(new_part);
    done = at + old_part.size();
  }
  return value_of(result.append(text, done));
}

template <Side kSides>
Value strip(Args args) {
  Text whole = text_of(args[0]);
  bool spaces = optional_argument(args, 1).is_none();
  Text chosen = spaces ? Text() : text_of(args[1]);
  auto goes = [&](char32_t code) { return spaces ? is_space(code) : chosen.find(code) != kNowhere; };
  View text = whole;
  while ((kSides & kLeft) && !text.empty() && goes(text.front())) text.remove_prefix(1);
  while ((kSides & kRight) && !text.empty() && goes(text.back())) text.remove_suffix(1);
  return value_of(text);
}

Text separator_of(const Value& value) {
  Text separator = text_of(value);
  if (separator.empty()) fail(ValueError, "empty separator");
  return separator;
}

std::vector<Text> split_at_spaces(View text, int64_t limit) {
  std::vector<Text> words;
  for (auto at = text.begin(); (at = std::find_if_not(at, text.end(), is_space)) != text.end();) {
    auto end = std::ssize(words) == limit ? text.end() : std::find_if(at, text.end(), is_space);
    words.emplace_back(at, end);
    at = end;
  }
  return words;
}

std::vector<Text> split_at(View text, View separator, int64_t limit) {
  std::vector<Text> parts;
  size_t done = 0;
  for (size_t at : occurrences(text, separator, limit)) {
    parts.emplace_back(text.substr(done, at - done));
    done = at + separator.size();
  }
  parts.emplace_back(text.substr(done));
  return parts;
}

// Splitting from the right is splitting the mirror image from the left.
template <Side kFrom>
Value split(Args args) {
  auto orient = [](auto items) {
    if (kFrom == kRight) std::ranges::reverse(items);
    return items;
  };
  Text text = orient(text_of(args[0]));
  int64_t limit = limit_argument(args, 2);
  bool at_spaces = optional_argument(args, 1).is_none();
  std::vector<Value> parts;
  for (const Text& part :
       at_spaces ? split_at_spaces(text, limit) : split_at(text, orient(separator_of(args[1])), limit)) {
    parts.push_back(value_of(orient(part)));
  }
  return Value::list(orient(std::move(parts)));
}

Value split_lines(Args args) {
  constexpr View kLineEnds = U"\n\r\v\f\x1c\x1d\x1e\x85\x2028\x2029";
  Text whole = text_of(args[0]);
  bool keep_ends = truth(optional_argument(args, 1));
  std::vector<Value> lines;
  for (View text = whole; !text.empty();) {
    size_t end = std::min(text.find_first_of(kLineEnds), text.size());
    size_t next = std::min(end + (text.substr(end).starts_with(U"\r\n") ? 2 : 1), text.size());
    lines.push_back(value_of(text.substr(0, keep_ends ? next : end)));
    text.remove_prefix(next);
  }
  return Value::list(std::move(lines));
}

template <Side kFrom>
Value partition(Args args) {
  Text text = text_of(args[0]);
  Text separator = separator_of(args[1]);
  size_t at = search_from(text, separator, kFrom);
  if (at == kNowhere)
    return kFrom == kLeft ? Value::tuple({value_of(text), "", ""}) : Value::tuple({"", "", value_of(text)});
  return Value::tuple(
      {value_of(text.substr(0, at)), value_of(separator), value_of(text.substr(at + separator.size()))});
}

Value join(Args args) {
  const std::string& separator = utf8_of(args[0]);
  std::vector<Value> items = items_of(args[1]);
  std::string result;
  for (size_t i = 0; i < items.size(); ++i) {
    if (!unwrap_enum(items[i]).is_str()) {
      fail(TypeError, "sequence item ", i, ": expected str instance, ", type_name(items[i]), " found");
    }
    if (i > 0) result += separator;
    result += utf8_of(items[i]);
  }
  return result;
}

int64_t shortfall(const Text& text, int64_t width) { return std::max(width, std::ssize(text)) - std::ssize(text); }

template <Side kPadded>
Value justify(Args args) {
  Text text = text_of(args[0]);
  int64_t width = to_index(args[1]);
  Text fill = args.size() > 2 ? text_of(args[2]) : U" ";
  if (fill.size() != 1) fail(TypeError, "The fill character must be exactly one character long");
  int64_t missing = shortfall(text, width);
  // The odd space of a centred string goes to the left exactly when the width is odd.
  int64_t before = kPadded == kLeft ? missing : kPadded == kRight ? 0 : missing / 2 + (missing & width & 1);
  return value_of(text.insert(0, before, fill[0]).append(missing - before, fill[0]));
}

Value zero_fill(Args args) {
  Text text = text_of(args[0]);
  size_t after_sign = text.starts_with('+') || text.starts_with('-');
  return value_of(text.insert(after_sign, shortfall(text, to_index(args[1])), '0'));
}

Value expand_tabs(Args args) {
  int64_t size = args.size() > 1 ? to_index(args[1]) : 8;
  if (size != static_cast<int32_t>(size)) fail(OverflowError, "the tab size is too large");
  Text result;
  size_t line_start = 0;
  for (char32_t code : text_of(args[0])) {
    if (code != '\t') {
      result += code;
    } else if (size > 0) {
      result.append(size - (result.size() - line_start) % size, ' ');
    }
    if (code == '\n' || code == '\r') line_start = result.size();
  }
  return value_of(result);
}

Value translate(Args args) {
  const Table& table = args[1].as_dict();
  std::string result;
  for (char32_t code : text_of(args[0])) {
    const Value* mapped = table.find(int64_t{code});
    if (mapped && mapped->is_none()) continue;
    result += mapped && mapped->is_str() ? mapped->as_str() : unicode::encode_checked(mapped ? mapped->as_int() : code);
  }
  return result;
}

Value code_of_character(Args args) {
  Text text = text_of(args[0]);
  if (text.size() != 1) fail(TypeError, "ord() expected a character, but string of length ", text.size(), " found");
  return int64_t{text[0]};
}

constexpr uint32_t kTakesPositions = kReadsTensors | kRaises;

constexpr Primitive kRows[] = {
    {"py::chr", 1, 1, 1, kTakesPositions,
     [](Args args) -> Value { return unicode::encode_checked(to_index(args[0])); }},
    {"py::ord", 1, 1, 1, kRaises, code_of_character},
    {"str::capitalize", 1, 1, 1, kPure, capitalize},
    {"str::casefold", 1, 1, 1, kPure, in_case<Case::Fold>},
    {"str::center", 2, 3, 1, kTakesPositions, justify<kBoth>},
    {"str::count", 2, 4, 1, kTakesPositions, count},
    {"str::endswith", 2, 4, 1, kTakesPositions, has_affix<kRight>},
    {"str::expandtabs", 1, 2, 1, kTakesPositions, expand_tabs},
    {"str::find", 2, 4, 1, kTakesPositions, find<kLeft, false>},
    {"str::index", 2, 4, 1, kTakesPositions, find<kLeft, true>},
    {"str::isalnum", 1, 1, 1, kPure, is_all<unicode::kAlpha | unicode::kNumeric>},
    {"str::isalpha", 1, 1, 1, kPure, is_all<unicode::kAlpha>},
    {"str::isascii", 1, 1, 1, kPure, [](Args args) -> Value { return unwrap_enum(args[0]).as_text().is_ascii(); }},
    {"str::isdecimal", 1, 1, 1, kPure, is_all<unicode::kDecimal>},
    {"str::isdigit", 1, 1, 1, kPure, is_all<unicode::kDigit>},
    {"str::isidentifier", 1, 1, 1, kPure, is_identifier},
    {"str::islower", 1, 1, 1, kPure, is_only_case<unicode::kLower>},
    {"str::isnumeric", 1, 1, 1, kPure, is_all<unicode::kNumeric>},
    {"str::isprintable", 1, 1, 1, kPure,
     [](Args args) -> Value { return all_have(text_of(args[0]), unicode::kPrintable); }},
    {"str::isspace", 1, 1, 1, kPure, is_all<unicode::kSpace>},
    {"str::istitle", 1, 1, 1, kPure, is_title},
    {"str::isupper", 1, 1, 1, kPure, is_only_case<unicode::kUpper>},
    {"str::join", 2, 2, 1, kReadsContainers | kRaises, join},
    {"str::ljust", 2, 3, 1, kTakesPositions, justify<kRight>},
    {"str::lower", 1, 1, 1, kPure, in_case<Case::Lower>},
    {"str::lstrip", 1, 2, 1, kRaises, strip<kLeft>},
    {"str::partition", 2, 2, 1, kRaises, partition<kLeft>},
    {"str::removeprefix", 2, 2, 1, kRaises, remove_affix<kLeft>},
    {"str::removesuffix", 2, 2, 1, kRaises, remove_affix<kRight>},
    {"str::replace", 3, 4, 1, kTakesPositions, replace},
    {"str::rfind", 2, 4, 1, kTakesPositions, find<kRight, false>},
    {"str::rindex", 2, 4, 1, kTakesPositions, find<kRight, true>},
    {"str::rjust", 2, 3, 1, kTakesPositions, justify<kLeft>},
    {"str::rpartition", 2, 2, 1, kRaises, partition<kRight>},
    {"str::rsplit", 1, 3, 1, kTakesPositions | kFresh, split<kRight>},
    {"str::rstrip", 1, 2, 1, kRaises, strip<kRight>},
    {"str::split", 1, 3, 1, kTakesPositions | kFresh, split<kLeft>},
    {"str::splitlines", 1, 2, 1, kReadsAll | kRaises | kFresh, split_lines},
    {"str::startswith", 2, 4, 1, kTakesPositions, has_affix<kLeft>},
    {"str::strip", 1, 2, 1, kRaises, strip<kBoth>},
    {"str::swapcase", 1, 1, 1, kPure, swapcase},
    {"str::title", 1, 1, 1, kPure, title},
    {"str::translate", 2, 2, 1, kReadsContainers | kRaises, translate},
    {"str::upper", 1, 1, 1, kPure, in_case<Case::Upper>},
    {"str::zfill", 2, 2, 1, kTakesPositions, zero_fill},
};

}  // namespace

Rows string_rows() { return kRows; }

}  // namespace torchscribe::values
