import t from 'tap';
import { testLayout } from './install/kubeadm.js';

await testLayout(t, { apiPort: 6443, balancerPort: 6444 });
