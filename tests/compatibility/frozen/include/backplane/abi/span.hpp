#pragma once

#include <cstddef>
#include <initializer_list>
#include <type_traits>
#include <utility>

namespace backplane {

/// A view of contiguous items, like std::span, which C++17 lacks. As a parameter it also takes a
/// braced list or another temporary, which lives until the end of the call. To keep a list in a
/// variable, use a std::vector: that goes for Arguments, Bindings, Ints, Settings and Values too.
template <class T>
class Span {
 public:
  using value_type = std::remove_const_t<T>;

  constexpr Span() = default;
  // A template, so that the list {0, 2} is never read as a null pointer and a size.
  template <class U, class = std::enable_if_t<std::is_convertible_v<U (*)[], T (*)[]>>>
  constexpr Span(U* data, std::size_t size) : data_(data), size_(size) {}
  constexpr Span(const std::initializer_list<value_type>& items)
      : Span(items.begin(), items.size()) {}
  template <class Range, class Item = std::remove_pointer_t<decltype(std::declval<Range>().data())>,
            class = std::enable_if_t<std::is_convertible_v<Item (*)[], T (*)[]> &&
                                     !std::is_same_v<std::decay_t<Range>, Span>>>
  constexpr Span(Range&& range) : Span(range.data(), range.size()) {}

  constexpr T* data() const { return data_; }
  constexpr std::size_t size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  constexpr T* begin() const { return data_; }
  constexpr T* end() const { return data_ + size_; }
  constexpr T& operator[](std::size_t index) const { return data_[index]; }
  constexpr T& front() const { return data_[0]; }
  constexpr T& back() const { return data_[size_ - 1]; }
  constexpr Span first(std::size_t count) const { return Span(data_, count); }
  constexpr Span subspan(std::size_t start) const { return Span(data_ + start, size_ - start); }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace backplane
