schemes = declare_dependency(
  dependencies: [gf, crypto],
  link_with: static_library(
    'schemes',
    files(
      'aont_rs.cc',
      'caont_rs.cc',
      'coding.cc',
      'package.cc',
      'piece_cipher.cc',
      'pieces.cc',
      'row_codec.cc',
      'rs.cc',
      'secret_split.cc',
      'secure_raid.cc',
      'shamir.cc',
      'ssms.cc',
    ),
    dependencies: [gf, crypto],
  ),
)
