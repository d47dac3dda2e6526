camshaft_component(graph)
