camshaft_component(engine)
