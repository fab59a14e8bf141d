// Step 2 of gauss-seg, car and car-cluster: f and D* from all b-values, with D fixed at its
// posterior mean from step 1. Diffusivities are in mm2/s.
//
//   S(b) = S0 [f exp(-b (D + D*)) + (1 - f) exp(-b D)]
functions {
  #include shared/likelihood.stanfunctions
  #include shared/priors.stanfunctions
}
data {
  #include shared/curves.standata
  #include shared/graph.standata
  vector<lower=0>[N] D;
  array[5] real f_prior, Dstar_prior;
}
transformed data {
  matrix[N, M] slow = decay(D, b);
}
parameters {
  vector<lower=0, upper=f_prior[3]>[N] f;
  vector<lower=0>[N] Dstar;
  array[spatial] real<lower=f_prior[5]> f_scale;
  array[spatial] real<lower=Dstar_prior[5]> Dstar_scale;
  real<lower=noise_floor> noise;
}
model {
  f ~ map(f_prior, f_scale, weight, degree, neighbours);
  Dstar ~ map(Dstar_prior, Dstar_scale, weight, degree, neighbours);
  noise ~ gamma(noise_shape, 1);
  signal ~ ivim(count, scatter, two_pools(f, decay(D + Dstar, b), slow), noise);
}
