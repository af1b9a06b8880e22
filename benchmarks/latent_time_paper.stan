// DGP-LVM as the paper samples it: squared exponential kernel, all four switches on, non-centred f and f'.
functions {
  // The Cholesky factor of the covariance of (f(x), f'(x)) for one output.
  matrix joint_factor(vector x, real rho, real alpha, real alpha_prime) {
    int n = rows(x);
    matrix[2 * n, 2 * n] k;
    real inverse_rho2 = inv_square(rho);
    for (i in 1:n) {
      for (j in 1:i) {
        real lag = x[i] - x[j];
        real decay = exp(-0.5 * square(lag) * inverse_rho2);
        real cross = alpha * alpha_prime * lag * inverse_rho2 * decay;
        k[i, j] = square(alpha) * decay;
        k[j, i] = k[i, j];
        k[n + i, n + j] = square(alpha_prime) * inverse_rho2 * (1 - square(lag) * inverse_rho2) * decay;
        k[n + j, n + i] = k[n + i, n + j];
        k[i, n + j] = cross;
        k[n + j, i] = cross;
        k[j, n + i] = -cross;
        k[n + i, j] = -cross;
      }
    }
    return cholesky_decompose(add_diag(k, 1e-6));
  }
}
data {
  int<lower=1> N;
  int<lower=1> D;
  matrix[N, D] y;
  matrix[N, D] y_prime;
  vector[N] rough_time;
  real<lower=0> time_sd;
}
parameters {
  vector[N] x;
  vector<lower=0>[D] rho;
  vector<lower=0>[D] alpha;
  vector<lower=0>[D] alpha_prime;
  vector<lower=0>[D] sigma;
  vector<lower=0>[D] sigma_prime;
  vector[D] intercept;
  vector[D] intercept_prime;
  cholesky_factor_corr[D] L;
  matrix[2 * N, D] z;
}
model {
  matrix[2 * N, D] f;
  for (d in 1:D) {
    f[:, d] = joint_factor(x, rho[d], alpha[d], alpha_prime[d]) * z[:, d];
  }
  f = f * L';
  rho ~ normal(1, 0.05);
  alpha ~ normal(9, 0.75);
  sigma ~ normal(3, 0.75);
  alpha_prime ~ normal(3, 0.25);
  sigma_prime ~ normal(1, 0.25);
  L ~ lkj_corr_cholesky(1);
  to_vector(z) ~ std_normal();
  rough_time ~ normal(x, time_sd);
  for (d in 1:D) {
    intercept[d] ~ normal(mean(y[:, d]), sd(y[:, d]));
    intercept_prime[d] ~ normal(mean(y_prime[:, d]), sd(y_prime[:, d]));
    y[:, d] ~ normal(intercept[d] + f[1:N, d], sigma[d]);
    y_prime[:, d] ~ normal(intercept_prime[d] + f[(N + 1):(2 * N), d], sigma_prime[d]);
  }
}
