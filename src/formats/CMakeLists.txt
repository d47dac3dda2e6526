camshaft_component(formats)
