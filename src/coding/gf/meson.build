isal = dependency('libisal', required: get_option('isal'))

# Neither Jerasure nor liberasurecode has a pkg-config file, and the headers of each look for their
# siblings on the include path.
sibling_headers = []
foreach prefix : [get_option('prefix'), '/usr/local', '/usr']
  foreach folder : ['jerasure', 'liberasurecode']
    if import('fs').is_dir(prefix / 'include' / folder)
      sibling_headers += '-isystem' + prefix / 'include' / folder
    endif
  endforeach
endforeach
jerasure = declare_dependency(
  compile_args: sibling_headers,
  dependencies: cpp.find_library('Jerasure'),
)
# The peer of the tests and of `strewfs bench`; no stored byte passes through it.
liberasurecode = declare_dependency(
  compile_args: sibling_headers,
  dependencies: cpp.find_library('erasurecode'),
)

gf_sources = files('jerasure.cc', 'linear_code.cc', 'matrix.cc', 'transform.cc')
if isal.found()
  gf_sources += files('isal.cc')
endif

gf = declare_dependency(
  dependencies: base,
  link_with: static_library(
    'gf',
    gf_sources,
    cpp_args: '-DSTREWFS_HAS_ISAL=@0@'.format(isal.found()),
    dependencies: [base, isal, jerasure],
  ),
)
