// Sums and maxima over `team` neighbouring threads, a power of two. All of the workgroup must call.

shared vec4 team_partials[THREADS / SUBGROUP];

vec4 team_total(vec4 x, int team, bool is_max) {
  [[unroll]] for (int apart = 1; apart < min(team, SUBGROUP); apart *= 2) {
    const vec4 other = subgroupShuffleXor(x, uint(apart));
    x = is_max ? max(x, other) : x + other;
  }
  if (team <= SUBGROUP) return x;
  const int thread = thread_index(), first = (thread & -team) / SUBGROUP;
  barrier();
  if (thread % SUBGROUP == 0) team_partials[thread / SUBGROUP] = x;
  barrier();
  x = team_partials[first];
  for (int i = 1; i < team / SUBGROUP; ++i) {
    x = is_max ? max(x, team_partials[first + i]) : x + team_partials[first + i];
  }
  return x;
}

vec4 team_sum(vec4 x, int team) { return team_total(x, team, false); }
// A NaN may be lost.
vec4 team_max(vec4 x, int team) { return team_total(x, team, true); }

float lane_sum(vec4 x) { return (x.x + x.y) + (x.z + x.w); }
float lane_max(vec4 x) { return max(max(x.x, x.y), max(x.z, x.w)); }
