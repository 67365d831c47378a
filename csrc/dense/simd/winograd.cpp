// The transforms of Winograd's minimal filtering. F(2, 3) evaluates at 0, 1, -1 and infinity. F(4, 3) evaluates at 0,
// kA, -kA, kB, -kB and infinity: points on both sides of 1 lose fewer digits than the usual 1 and 2.
#include "dense/image.h"
#include "dense/simd/math.h"

#define EVERY _Pragma("GCC unroll 8")

namespace torchscribe::dense::TORCHSCRIBE_ISA {
namespace {

constexpr float kA = 0.625f, kB = 1.5f, kA2 = kA * kA, kB2 = kB * kB;

// A window of ordinary data holds a quarter of a large tile's mass, and many times its largest element.
constexpr float kLeastShare = 1.0f / 24, kFewestTerms = 6;
// Of the largest sum before the last transform. Errors stay several times smaller.
constexpr float kLeastResult = 0x1p-17f;

TORCHSCRIBE_INLINE void filter_line(const Vector (&g)[3], Vector (&u)[4]) {
  u[0] = -g[0];
  u[1] = (g[0] + g[2] + g[1]) * 0.5f;
  u[2] = (g[0] + g[2] - g[1]) * 0.5f;
  u[3] = g[2];
}

TORCHSCRIBE_INLINE void filter_line(const Vector (&g)[3], Vector (&u)[6]) {
  constexpr float kScaleA = 1 / (2 * kA2 * (kA2 - kB2)), kScaleB = 1 / (2 * kB2 * (kB2 - kA2));
  const Vector even_a = g[0] + kA2 * g[2], even_b = g[0] + kB2 * g[2];
  u[0] = g[0] * (1 / (kA2 * kB2));
  u[1] = (even_a + kA * g[1]) * kScaleA;
  u[2] = (even_a - kA * g[1]) * kScaleA;
  u[3] = (even_b + kB * g[1]) * kScaleB;
  u[4] = (even_b - kB * g[1]) * kScaleB;
  u[5] = g[2];
}

TORCHSCRIBE_INLINE void input_line(const Vector (&d)[4], Vector (&v)[4]) {
  v[0] = d[2] - d[0];
  v[1] = d[2] + d[1];
  v[2] = d[2] - d[1];
  v[3] = d[3] - d[1];
}

TORCHSCRIBE_INLINE void input_line(const Vector (&d)[6], Vector (&v)[6]) {
  const Vector even_a = d[4] - kB2 * d[2], odd_a = d[3] - kB2 * d[1];
  const Vector even_b = d[4] - kA2 * d[2], odd_b = d[3] - kA2 * d[1];
  v[0] = d[4] - (kA2 + kB2) * d[2] + kA2 * kB2 * d[0];
  v[1] = even_a + kA * odd_a;
  v[2] = even_a - kA * odd_a;
  v[3] = even_b + kB * odd_b;
  v[4] = even_b - kB * odd_b;
  v[5] = d[5] - (kA2 + kB2) * d[3] + kA2 * kB2 * d[1];
}

TORCHSCRIBE_INLINE void output_line(const Vector (&m)[4], Vector (&y)[2]) {
  y[0] = m[0] + m[1] + m[2];
  y[1] = m[1] - m[2] + m[3];
}

TORCHSCRIBE_INLINE void output_line(const Vector (&m)[6], Vector (&y)[4]) {
  const Vector even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
  y[0] = m[0] + even_a + even_b;
  y[1] = kA * odd_a + kB * odd_b;
  y[2] = kA2 * even_a + kB2 * even_b;
  y[3] = m[5] + kA2 * kA * odd_a + kB2 * kB * odd_b;
}

template <int Tile>
void filter_panel(const float* panel, const float* scales, int64_t channels, float* out) {
  constexpr int kSide = Tile + 2;
  const int64_t width = kPanelWidth;
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t column = 0; column < width; column += kVectorLanes) {
      Vector rows[3][kSide];
      for (int y = 0; y < 3; ++y) {
        Vector g[3];
        EVERY for (int x = 0; x < 3; ++x) {
          g[x] = load(panel + (channel * 9 + y * 3 + x) * width + column) * load(scales + column);
        }
        filter_line(g, rows[y]);
      }
      for (int x = 0; x < kSide; ++x) {
        Vector u[kSide];
        filter_line({rows[0][x], rows[1][x], rows[2][x]}, u);
        EVERY for (int y = 0; y < kSide; ++y)
            store(out + ((y * kSide + x) * channels + channel) * width + column, u[y]);
      }
    }
  }
}

template <int Tile, bool Inside>
void input_tile(const WinogradTile t, const float* image, float* positions) {
  constexpr int kSide = Tile + 2;
  const auto within = [](int64_t index, int64_t size) { return Inside || (index >= 0 && index < size); };
  for (int64_t next = 0; next < t.channels; next += kVectorLanes) {
    const int64_t channel = smaller(next, t.channels - kVectorLanes);
    Vector rows[kSide][kSide];
    int64_t start = (t.top * t.width + t.left) * t.pixel_step + channel;
    _Pragma("GCC unroll 1") for (int y = 0; y < kSide; ++y, start += t.width * t.pixel_step) {
      Vector d[kSide];
      EVERY for (int x = 0; x < kSide; ++x) {
        const bool inside = within(t.top + y, t.height) && within(t.left + x, t.width);
        d[x] = inside ? load(image + (start + x * t.pixel_step)) : Vector{};
      }
      input_line(d, rows[y]);
    }
    float* out = positions + channel;
    _Pragma("GCC unroll 1") for (int x = 0; x < kSide; ++x, out += t.position_step) {
      Vector d[kSide], v[kSide];
      EVERY for (int y = 0; y < kSide; ++y) d[y] = rows[y][x];
      input_line(d, v);
      EVERY for (int y = 0; y < kSide; ++y) store(out + y * kSide * t.position_step, v[y]);
    }
  }
}

template <int Tile, bool Inside>
TilePixels light_windows(const WinogradTile t, const float* image) {
  constexpr int kSide = Tile + 2;
  Vector lines[kSide][Tile], total = {}, largest[2] = {};
  for (int y = 0; y < kSide; ++y) {
    Vector masses[kSide] = {};
    const int64_t start = ((t.top + y) * t.width + t.left) * t.pixel_step;
    const bool has_line = Inside || (t.top + y >= 0 && t.top + y < t.height);
    for (int64_t next = 0; has_line && next < t.channels; next += kVectorLanes) {
      const int64_t channel = smaller(next, t.channels - kVectorLanes);
      EVERY for (int x = 0; x < kSide; ++x) {
        if (!Inside && (t.left + x < 0 || t.left + x >= t.width)) continue;
        const Vector size = fabs_f32(load(image + (start + x * t.pixel_step + channel)));
        masses[x] += size;
        largest[x % 2] = at_least(largest[x % 2], size);
      }
    }
    EVERY for (int x = 0; x < kSide; ++x) total += masses[x];
    EVERY for (int x = 0; x < Tile; ++x) lines[y][x] = masses[x] + masses[x + 1] + masses[x + 2];
  }
  const float by_share = sum_of(total) * kLeastShare;
  const float by_terms = reduce(at_least(largest[0], largest[1]), at_least) * kFewestTerms;
  TilePixels light = 0;
  EVERY for (int y = 0; y < Tile; ++y) {
    EVERY for (int x = 0; x < Tile; ++x) {
      const float mass = sum_of(lines[y][x] + lines[y + 1][x] + lines[y + 2][x]);
      light |= !(mass >= by_share && mass >= by_terms) << (y * Tile + x);
    }
  }
  return light;
}

template <int Tile>
TilePixels input_tile(const WinogradTile& t, const float* image, float* positions) {
  const bool inside = t.top >= 0 && t.left >= 0 && t.top + Tile + 2 <= t.height && t.left + Tile + 2 <= t.width;
  inside ? input_tile<Tile, true>(t, image, positions) : input_tile<Tile, false>(t, image, positions);
  return inside ? light_windows<Tile, true>(t, image) : light_windows<Tile, false>(t, image);
}

template <int Tile>
TilePixels output_tile(const WinogradTile t, const float* positions, const Epilogue& epilogue, float* image) {
  constexpr int kSide = Tile + 2;
  const bool clamps = epilogue.activation == Activation::Clamp;
  const Vector low = splat(clamps ? epilogue.low : -kInfinity), high = splat(clamps ? epilogue.high : kInfinity);
  const float* addend = epilogue.addend;
  const int64_t height = smaller(Tile, t.height - t.top), width = t.width - t.left;
  // How far each pixel's sums stay above their limits.
  Vector total = {}, margins[Tile * Tile] = {};
  for (int64_t channel = 0; channel < t.channels; channel += kVectorLanes) {
    Vector columns[kSide][Tile];
    const float* from = positions + channel;
    Vector limit = {};
    _Pragma("GCC unroll 1") for (int x = 0; x < kSide; ++x, from += t.position_step) {
      Vector m[kSide];
      EVERY for (int y = 0; y < kSide; ++y) m[y] = load(from + y * kSide * t.position_step);
      output_line(m, columns[x]);
      Vector largest = fabs_f32(m[0]);
      EVERY for (int y = 1; y < kSide; ++y) largest = at_least(largest, fabs_f32(m[y]));
      limit = at_least(limit, largest);
    }
    limit *= kLeastResult;
    const Vector bias = load(epilogue.bias + channel);
    const int64_t count = t.channels - channel;
    int64_t start = (t.top * t.width + t.left) * t.pixel_step + channel;
    _Pragma("GCC unroll 1") for (int y = 0; y < height; ++y, start += t.width * t.pixel_step) {
      Vector m[kSide], sums[Tile];
      EVERY for (int x = 0; x < kSide; ++x) m[x] = columns[x][y];
      output_line(m, sums);
      Vector line = {};
      EVERY for (int x = 0; x < Tile; ++x) {
        if (x >= width) break;
        const int64_t at = start + x * t.pixel_step;
        line += sums[x];
        margins[y * Tile + x] = at_most(margins[y * Tile + x], fabs_f32(sums[x]) - limit);
        Vector value = sums[x] + bias;
        if (addend) value += load(addend + at, count);
        store(image + at, clamp(value, low, high), count);
      }
      total += line;
    }
  }
  Vector all = total - total;  // NaN unless it is finite
  _Pragma("GCC unroll 16") for (Vector margin : margins) all += margin;
  if (sum_of(all) == 0) return 0;
  TilePixels doubtful = 0;
  for (int pixel = 0; pixel < Tile * Tile; ++pixel) doubtful |= (sum_of(total - total + margins[pixel]) != 0) << pixel;
  return doubtful;
}

}  // namespace

void transform_filter(const float* panel, const float* scales, int64_t channels, int64_t tile, float* out) {
  tile == 4 ? filter_panel<4>(panel, scales, channels, out) : filter_panel<2>(panel, scales, channels, out);
}

TilePixels transform_input(const WinogradTile& t, const float* image, float* positions) {
  return t.tile == 4 ? input_tile<4>(t, image, positions) : input_tile<2>(t, image, positions);
}

TilePixels transform_output(const WinogradTile& t, const float* positions, const Epilogue& epilogue, float* image) {
  return t.tile == 4 ? output_tile<4>(t, positions, epilogue, image) : output_tile<2>(t, positions, epilogue, image);
}

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
