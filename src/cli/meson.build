subdir('bench')

cli = declare_dependency(
  dependencies: config,
  link_with: static_library(
    'cli',
    files(
      'bench.cc',
      'check_config.cc',
      'verbs.cc',
    ),
    dependencies: [config, scheme_bench, dependency('nlohmann_json')],
  ),
)
