#include "config/yaml_tree.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <optional>
#include <sstream>

#include "base/error.h"
#include "base/text.h"
#include "config/encoding.h"

namespace strewfs {
namespace {

using Kind = YamlNode::Kind;

constexpr std::size_t kMaxDepth = 16;
constexpr std::size_t kMaxNodes = 50'000;
constexpr std::size_t kMaxTextBytes = 4 * kMaxConfigBytes;
// yaml-cpp reports a stray comma as empty documents without end.
constexpr int kMaxDocuments = 4;

// Builds the tree from yaml-cpp's events, since its own tree hides repeated keys and has no limits.
class TreeBuilder : public YAML::EventHandler {
 public:
  explicit TreeBuilder(std::string_view file_name) : file_name_(file_name) {}

  YamlNode take_root() { return std::move(root_); }
  int line() const { return line_; }

  void OnDocumentStart(const YAML::Mark& mark) override { line_ = mark.line + 1; }
  void OnDocumentEnd() override { anchors_.clear(); }

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add(start(Kind::kNothing, mark, ""), anchor);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    YamlNode node = start(Kind::kText, mark, tag);
    node.text = value;
    charge(node);
    add(std::move(node), anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    line_ = mark.line + 1;
    const auto target = anchors_.find(anchor);
    if (target == anchors_.end()) refuse("this alias lies inside its own anchor; remove it");
    charge(target->second, open_.size());
    YamlNode copy = target->second;
    copy.line = line_;
    add(std::move(copy), YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({start(Kind::kList, mark, tag), anchor});
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({start(Kind::kMap, mark, tag), anchor});
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Open {
    YamlNode node;
    YAML::anchor_t anchor;
    std::optional<YamlNode> key;  // that waits for its value
  };

  [[noreturn]] void refuse(std::string_view problem) const {
    refuse_line(file_name_, line_, problem);
  }

  void charge(const YamlNode& node, std::size_t depth = 0) {
    text_bytes_ += node.key.size() + node.text.size();
    if (depth > kMaxDepth) {
      refuse(fmt::format("nesting goes deeper than {} levels; flatten it", kMaxDepth));
    }
    if (++nodes_ > kMaxNodes || text_bytes_ > kMaxTextBytes) {
      refuse("there are too many values, counting those that aliases repeat; remove some");
    }
    for (const YamlNode& child : node.children) charge(child, depth + 1);
  }

  YamlNode start(Kind kind, const YAML::Mark& mark, std::string_view tag) {
    line_ = mark.line + 1;
    if (tag.size() > 1 && !tag.starts_with("tag:yaml.org,2002:")) {
      refuse("a value that starts with ! is a YAML tag; put it in quotes");
    }
    YamlNode node{.kind = kind, .line = line_};
    charge(node, open_.size());
    return node;
  }

  void close() {
    Open closed = std::move(open_.back());
    open_.pop_back();
    add(std::move(closed.node), closed.anchor);
  }

  void add(YamlNode node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = node;
    if (open_.empty()) return add_document(std::move(node));
    Open& parent = open_.back();
    if (parent.node.kind == Kind::kMap && !parent.key) {
      if (node.kind != Kind::kText) refuse("a key is missing or is not text; write `key: value`");
      if (node.text == "<<") refuse("YAML merge keys are not supported; write the keys out");
      parent.key = std::move(node);
      return;
    }
    node.key = parent.key ? trim(parent.key->text) : "";
    if (parent.key) node.line = parent.key->line;
    parent.key.reset();
    parent.node.children.push_back(std::move(node));
  }

  void add_document(YamlNode node) {
    if (node.kind == Kind::kNothing) return;
    line_ = node.line;
    if (root_.kind != Kind::kNothing) {
      refuse("a second document starts here; remove the `---` before it, or mend the indentation");
    }
    root_ = std::move(node);
  }

  std::string_view file_name_;
  YamlNode root_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, YamlNode> anchors_;
  std::size_t nodes_ = 0;
  std::size_t text_bytes_ = 0;
  int line_ = 1;
};

// What yaml-cpp would misread, or report without its cause.
std::optional<std::string_view> find_line_flaw(std::string_view line) {
  const std::string_view content = trim(line);
  const auto is_control = [](unsigned char c) { return c < ' ' && c != '\t'; };
  if (std::ranges::any_of(line, is_control)) {
    return "this line holds a control character; save the file as plain text";
  }
  if (content.empty() || content.starts_with('#')) return std::nullopt;
  if (line.find('\t') < line.find_first_not_of(" \t")) {
    return "this line is indented with a tab; indent with spaces";
  }
  if (line.starts_with("```")) return "this line is a Markdown fence, not YAML; remove it";
  if (content.starts_with("\u00a0") || content.find(":\u00a0") != std::string_view::npos) {
    return "this line holds a no-break space; type plain spaces instead";
  }
  return std::nullopt;
}

// The lines, checked and without trailing space. The last has no line end, because yaml-cpp takes
// one for the closing quote of a string that has none.
std::string tidy(const std::string& text, std::string_view file_name) {
  std::string result;
  std::istringstream lines(text);
  std::size_t brackets = 0;
  int number = 0;
  const char line_end = text.find('\n') == std::string::npos ? '\r' : '\n';
  for (std::string line; std::getline(lines, line, line_end);) {
    ++number;
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (const auto flaw = find_line_flaw(line)) refuse_line(file_name, number, *flaw);
    if (trim(line).starts_with('#')) std::ranges::replace(line, '\t', ' ');
    // yaml-cpp scans all open brackets before it reports the first.
    brackets += std::ranges::count(line, '[') + std::ranges::count(line, '{');
    if (brackets > kMaxNodes) refuse_line(file_name, number, "nesting runs away; flatten it");
    result += line + '\n';
  }
  result.erase(result.find_last_not_of('\n') + 1);
  return result;
}

std::string explain(const YAML::Exception& error) {
  // What follows a colon is quoted from the file, and may be part of a secret.
  const std::string cause = error.msg.substr(0, error.msg.find(':'));
  const auto mentions = [&](std::string_view word) { return cause.find(word) != cause.npos; };
  std::string_view mend = "check the indentation, and that each line reads `key: value`";
  if (mentions("map value")) {
    mend = "check the indentation, and quote a value that ends in a colon or has a space after one";
  }
  if (mentions("flow")) mend = "close each bracket, and within brackets put ${VAR} in quotes";
  if (mentions("scalar")) mend = "close the quote";
  if (mentions("escape") || mentions("hex")) mend = "put text with a backslash in single quotes";
  if (mentions("anchor") || mentions("alias") || mentions("token") || mentions("tag")) {
    mend = "put a value that starts with punctuation in quotes";
  }
  return fmt::format("this is not valid YAML ({}); {}", cause, mend);
}

}  // namespace

void refuse_line(std::string_view file_name, int line, std::string_view problem) {
  fail(Fault::kUsage, "{}:{}: {}", file_name, line, problem);
}

YamlNode parse_yaml(std::string_view bytes, std::string_view file_name) {
  if (bytes.size() > kMaxConfigBytes) {
    fail(Fault::kUsage, "{} is larger than {}, the limit for a config; name the right file",
         file_name, format_size(kMaxConfigBytes));
  }
  const std::optional<std::string> text = decode_text(bytes);
  if (!text) refuse_line(file_name, 1, "this is not a text file; save it as UTF-8");

  std::istringstream stream(tidy(*text, file_name));
  TreeBuilder builder(file_name);
  try {
    YAML::Parser parser(stream);
    for (int documents = 1; parser.HandleNextDocument(builder); ++documents) {
      if (documents == kMaxDocuments) {
        refuse_line(file_name, builder.line(), "a comma or `---` is out of place; remove it");
      }
    }
  } catch (const YAML::Exception& error) {
    // An open quote or bracket is noticed only later; it begins at the last value that was read.
    const bool left_open =
        error.msg.find("EOF") != error.msg.npos || error.msg.ends_with("flow not found");
    refuse_line(file_name, left_open ? builder.line() : error.mark.line + 1, explain(error));
  }
  return builder.take_root();
}

}  // namespace strewfs
