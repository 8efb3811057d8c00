src/envelope/peaks.so: src/envelope/peaks.cpp
	$(CXX) -O3 -shared -fPIC -o $@ $<
