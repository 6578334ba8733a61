cli = declare_dependency(
  dependencies: config,
  link_with: static_library(
    'cli',
    files(
      'check_config.cc',
      'verbs.cc',
    ),
    dependencies: [config, dependency('nlohmann_json')],
  ),
)
