# A user's project, with C and C++ files in each target.
cmake_minimum_required(VERSION 3.22)
project(move_file C CXX)
add_compile_options(-Werror)

find_package(tagwire 0.2 REQUIRED)
add_executable(move_file move_file.cpp version.c)
target_link_libraries(move_file PRIVATE tagwire::tagwire)

find_package(PkgConfig)
pkg_check_modules(TAGWIRE IMPORTED_TARGET tagwire)
if(TAGWIRE_FOUND)
  add_executable(by_pkg_config move_file.cpp version.c)
  target_compile_features(by_pkg_config PRIVATE cxx_std_20)
  target_link_libraries(by_pkg_config PRIVATE PkgConfig::TAGWIRE)
endif()
