catalog = declare_dependency(
  dependencies: [config, store],
  link_with: static_library(
    'catalog',
    files(
      'branch.cc',
      'catalog.cc',
      'data_tables.cc',
      'database.cc',
      'early_deletion.cc',
      'page_file.cc',
      'page_vfs.cc',
      'record.cc',
      'restatement.cc',
      'tree_tables.cc',
    ),
    dependencies: [config, store, dependency('sqlite3')],
  ),
)
