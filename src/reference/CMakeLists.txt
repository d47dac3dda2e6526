camshaft_component(reference)
camshaft_optimize(elementwise.cpp heavy.cpp calls/detection.cpp)
