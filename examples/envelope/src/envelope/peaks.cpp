// The largest minus the smallest sample of each window. A NaN in a window gives NaN.
#include <algorithm>
#include <cmath>
#include <cstdint>

extern "C" void peak_to_peak(const float* input, float* output, int64_t rows, int64_t length, int64_t window) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t start = 0; start + window <= length; start += window) {
      const float* samples = input + row * length + start;
      float low = samples[0], high = samples[0];
      bool has_nan = false;
      for (int64_t i = 0; i < window; ++i) {
        low = std::min(low, samples[i]);
        high = std::max(high, samples[i]);
        has_nan |= std::isnan(samples[i]);
      }
      *output++ = has_nan ? NAN : high - low;
    }
  }
}
