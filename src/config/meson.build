config = declare_dependency(
  dependencies: [scheme, backends],
  link_with: static_library(
    'config',
    files(
      'backend_reader.cc',
      'config.cc',
      'describe.cc',
      'draft.cc',
      'encoding.cc',
      'passphrase.cc',
      'paths.cc',
      'places.cc',
      'policy.cc',
      'policy_reader.cc',
      'secrets.cc',
      'setting.cc',
      'units.cc',
      'url.cc',
      'yaml_tree.cc',
    ),
    dependencies: [scheme, backends, dependency('yaml-cpp')],
  ),
)
