camshaft_component(passes)
