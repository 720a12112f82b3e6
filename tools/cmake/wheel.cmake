# A wheel is an installation inside the package's folder: frit/bin, frit/include and frit/lib.
option(FRIT_BUNDLE_OPENMP "Put the compiler's libgomp in the wheel" OFF)

# A wheel cannot hold links, so the library has one name.
set_property(TARGET frit PROPERTY VERSION)
set_property(TARGET frit PROPERTY SOVERSION)

if(FRIT_BUNDLE_OPENMP)
  # It keeps its name, libgomp.so.1, which PyTorch's copy has too. The loader then takes whichever came first for
  # both, and they share one pool of threads. auditwheel would rename it.
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libgomp.so.1 OUTPUT_VARIABLE libgomp
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  file(REAL_PATH ${libgomp} libgomp)
  install(PROGRAMS ${libgomp} DESTINATION lib RENAME libgomp.so.1)
  set_target_properties(frit frit_cli PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
  set_target_properties(frit_python PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  # A RUNPATH would hide the RPATH of conda's Python, and so the newer libstdc++ that its PyTorch needs.
  target_link_options(frit_python PRIVATE LINKER:--disable-new-dtags)
endif()
