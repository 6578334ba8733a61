config_sources = files(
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
  'prices.cc',
  'secrets.cc',
  'server_config.cc',
  'setting.cc',
  'signature_reader.cc',
  'units.cc',
  'url.cc',
  'yaml_tree.cc',
)

config = declare_dependency(
  dependencies: [scheme, backends],
  link_with: static_library(
    'config',
    config_sources,
    dependencies: [scheme, backends, dependency('yaml-cpp')],
  ),
)
