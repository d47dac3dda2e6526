camshaft_component(formats)
target_link_libraries(camshaft_formats PRIVATE ZLIB::ZLIB)
target_link_libraries(camshaft PRIVATE ZLIB::ZLIB)
