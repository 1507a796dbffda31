# The work of config/samples/rollout-ansible.yaml. The inventory must know each host by its Node's name.
- name: Patch a drained node
  hosts: all
  become: true
  tasks:
    - name: Upgrade every package
      ansible.builtin.apt:
        update_cache: true
        upgrade: dist
    - name: See whether that calls for a reboot
      ansible.builtin.stat:
        path: /var/run/reboot-required
      register: flag
    - name: Reboot, and wait for the host
      ansible.builtin.reboot:
      when: flag.stat.exists
