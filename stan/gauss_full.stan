// gauss-full: D, f and Dsum = D + D* at once, from all b-values. Diffusivities are in mm2/s.
//
//   S(b) = S0 [f exp(-b Dsum) + (1 - f) exp(-b D)]
functions {
  #include shared/likelihood.stanfunctions
  #include shared/priors.stanfunctions
}
data {
  #include shared/curves.standata
  array[5] real D_prior, f_prior, Dsum_prior;
}
parameters {
  vector<lower=0>[N] D;
  vector<lower=0, upper=f_prior[3]>[N] f;
  vector<lower=0>[N] Dsum;
  real<lower=noise_floor> noise;
}
model {
  D ~ gauss(D_prior);
  f ~ gauss(f_prior);
  Dsum ~ gauss(Dsum_prior);
  noise ~ gamma(noise_shape, 1);
  signal ~ ivim(count, scatter, two_pools(f, decay(Dsum, b), decay(D, b)), noise);
}
generated quantities {
  vector[N] Dstar = Dsum - D;
}
