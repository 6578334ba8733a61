targets = ['checkpoint', 'commit', 'config', 'control', 'listing', 'marker']

if get_option('fuzz')
  # scripts/fuzz sets this up. Above the schemes, only what the parsers need is compiled.
  parser_libraries = [
    scheme,
    json,
    dependency('libcrypto'),
    dependency('libcurl'),
    dependency('libzstd'),
    dependency('pugixml'),
    dependency('sqlite3'),
    dependency('yaml-cpp'),
  ]
  parsers = static_library(
    'parsers',
    catalog_sources,
    config_sources,
    files(
      '../../backends/http/documents.cc',
      '../../backends/http/protocol.cc',
      '../../backends/http/refusal.cc',
      '../../backends/http/syntax.cc',
      '../../backends/object_name.cc',
      '../../src/control/protocol.cc',
      '../../src/control/socket.cc',
      '../../src/store/share_layout.cc',
      '../../src/store/stripe.cc',
      '../../src/volume/commit.cc',
      '../../src/volume/marker.cc',
      '../../src/volume/names.cc',
      '../../src/volume/segment.cc',
      'libfuzzer.cc',
    ),
    cpp_args: '-ffunction-sections',
    dependencies: parser_libraries,
  )
  foreach target : targets
    executable(
      'fuzz-' + target,
      target + '.cc',
      link_args: ['-fsanitize=fuzzer', '-Wl,--gc-sections'],
      link_with: parsers,
      dependencies: parser_libraries,
    )
  endforeach
else
  # Keeps the targets compiling and their seeds valid.
  drivers = static_library('drivers', 'replay.cc', 'libfuzzer.cc', dependencies: base)
  foreach target : targets
    test(
      'fuzz-' + target,
      executable('replay-' + target, target + '.cc', link_with: drivers, dependencies: control),
    )
  endforeach
endif
