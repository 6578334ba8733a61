#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "share_server/container_storage.h"

// What the server stores: containers of pieces, and for each user's object a recipe.
namespace strewfs::serve {

// A container is full at either of these.
constexpr std::uint64_t kContainerBytes = 4 * kMiB;
constexpr std::size_t kContainerPieces = 1 << 16;
// A start ignores anything larger.
constexpr std::uint64_t kMostStoredBytes = 64 * kMiB;

// Bytes that lie in a container: a cell, or a block of what is not cells.
struct Piece {
  Fingerprint fingerprint{};
  std::uint32_t size_bytes = 0;

  static void fields(auto& self, auto& wire) { wire(self.fingerprint, self.size_bytes); }
};

// An object is its cells, each followed by a tag, then its blocks, then its tail.
struct Recipe {
  std::string user;
  std::string path;
  std::uint64_t cell_count = 0;
  std::vector<Piece> pieces;  // cells, then blocks
  std::string tags;
  std::string tail;

  // The tag that follows a piece; empty for a block.
  std::string_view tag(std::size_t piece) const;
  std::uint64_t size_bytes() const;

  static void fields(auto& self, auto& wire) {
    wire(self.user, self.path, self.cell_count, self.pieces, self.tags, self.tail);
  }
};

// A piece with its bytes.
struct Content {
  Fingerprint fingerprint{};
  ByteView bytes;
};

struct CutObject {
  Recipe recipe;
  std::vector<Content> contents;  // of each piece, within the object
};

// Takes any bytes. Only cells can be equal to another user's pieces.
CutObject cut_object(const ContainerStorage& storage, const std::string& user,
                     const std::string& path, ByteView object);
// Whether `bytes` are that piece: a cell, or a block of the recipe's user.
bool is_piece_of(const ContainerStorage& storage, const Recipe& recipe, std::size_t piece,
                 ByteView bytes);

// Throws rather than make what could not be read again; so does `encode_container`.
std::string encode_recipe(const Recipe& recipe);
// Throws kCorrupt.
Recipe decode_recipe(std::string_view bytes);

// What a container says of each piece in it.
struct Entry {
  Piece piece;
  std::uint64_t check = 0;   // of its bytes, so that it can be verified without knowing its owner
  std::uint64_t offset = 0;  // in the container; not stored

  // False too if the container ends before it.
  bool is_intact_in(std::string_view container) const;
  ByteView bytes_in(std::string_view container) const;

  static void fields(auto& self, auto& wire) { wire(self.piece, self.check); }
};

struct Container {
  std::string bytes;
  std::vector<Entry> entries;
};

Container encode_container(const std::vector<Content>& contents);
// Fetches only its table. Throws kCorrupt.
std::vector<Entry> read_entries(ContainerStorage& storage, const Stored& container);

}  // namespace strewfs::serve
