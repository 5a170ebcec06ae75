import t from 'tap';
import { testLayout } from './install/kubeadm.js';

await testLayout(t, { apiPort: 6444, balancerPort: 6443 });
