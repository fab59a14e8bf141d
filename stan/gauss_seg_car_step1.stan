// Step 1 of gauss-seg, car and car-cluster: D, in mm2/s, from b = 0 and the high b-values, at
// which no perfusion signal is left.
//
//   S(0) = S0,  S(b) = S0 (1 - f) exp(-b D)
//
// Without b = 0 there is no f: the amplitude stands for S0 (1 - f).
functions {
  #include shared/likelihood.stanfunctions
  #include shared/priors.stanfunctions
}
data {
  #include shared/curves.standata
  #include shared/graph.standata
  array[5] real D_prior;
  array[b[1] == 0 ? 5 : 0] real f_prior;
}
transformed data {
  int has_f = b[1] == 0;
  matrix[N, M] only_at_zero = rep_matrix(one_hot_row_vector(M, 1), N);
}
parameters {
  vector<lower=0>[N] D;
  vector<lower=0, upper=(has_f ? f_prior[3] : 1)>[has_f * N] f;
  array[spatial] real<lower=D_prior[5]> D_scale;
  array[has_f * spatial] real<lower=(has_f ? f_prior[5] : 0)> f_scale;
  real<lower=noise_floor> noise;
}
model {
  matrix[N, M] curve = decay(D, b);
  D ~ map(D_prior, D_scale, weight, degree, neighbours);
  if (has_f) {
    curve = two_pools(f, only_at_zero, curve);
    f ~ map(f_prior, f_scale, weight, degree, neighbours);
  }
  noise ~ gamma(noise_shape, 1);
  signal ~ ivim(count, scatter, curve, noise);
}
